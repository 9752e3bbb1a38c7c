"""Make a film in three stages: the survey, the key frames and the frames."""

from collections.abc import Generator
from functools import partial

from PIL import Image
from tqdm import tqdm

from kernelgen.fractals.films.course import Course
from kernelgen.fractals.films.frames import frames_of
from kernelgen.fractals.films.store import KeyStore
from kernelgen.fractals.films.survey import survey
from kernelgen.fractals.images.painting import paint
from kernelgen.fractals.images.samples import Sampler, supersampled
from kernelgen.fractals.images.style import Style

_LAYOUT = "{desc:10} {percentage:3.0f}% {bar} {n:.0f}/{total} in {elapsed}, {remaining} left"


def render_keys(
    sampler: Sampler,
    course: Course,
    style: Style,
    max_iter: int | None,
    store: KeyStore,
    quiet: bool,
) -> None:
    """Add the key frames that the store lacks. No `max_iter` means "auto"."""
    if (found := store.load_survey()) is None:
        with _bar("survey", len(course.keys), quiet) as bar:
            found = survey(sampler, course, style, max_iter, bar.update)
        store.save_survey(*found)
    limits, tones = found
    missing = [pair for pair in zip(course.keys, limits, strict=True) if not store.has(pair[0])]
    stored = len(course.keys) - len(missing)
    with _bar("key frames", len(course.keys), quiet, stored) as bar:
        for done, (octave, limit) in enumerate(missing, stored):
            view = supersampled(course.key_view(octave), style.supersample)
            samples = sampler(view, limit, style.output, partial(_show, bar, done))
            store.save(octave, paint(samples, style, tones, is_key=True))
            _show(bar, done, 1)


def each_frame(course: Course, store: KeyStore, quiet: bool) -> Generator[Image.Image, None, None]:
    with _bar("frames", len(course.octaves), quiet) as bar:
        for frame in frames_of(course, store.load):
            yield frame
            bar.update()


def _bar(stage: str, total: int, quiet: bool, initial: int = 0) -> tqdm:
    # With a delay, the bar is not drawn before the first call has been checked.
    timing = {"delay": 1e-6, "mininterval": 0, "miniters": 0}
    return tqdm(
        desc=stage, total=total, initial=initial, disable=quiet, bar_format=_LAYOUT, **timing
    )


def _show(bar: tqdm, whole: int, share: float) -> None:
    bar.update(whole + share - bar.n)
