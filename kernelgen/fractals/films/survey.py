"""Look at a whole zoom in thumbnails, to fix its colours and each key frame's steps."""

from collections.abc import Callable

from kernelgen.errors import warn_caller
from kernelgen.fractals.films.course import Course
from kernelgen.fractals.images.probing import FEWEST_STEPS, GROWTH, ceiling_for, probe, thumbnail
from kernelgen.fractals.images.samples import Sampler
from kernelgen.fractals.images.style import Style
from kernelgen.fractals.images.tones import Survey, Tones


def survey(
    sampler: Sampler,
    course: Course,
    style: Style,
    max_iter: int | None,
    advance: Callable[[float], object],
) -> tuple[list[int], Tones]:
    """The steps for each of `course.keys`, and the tones of all. No `max_iter` means "auto".

    The deepest comes first, since its reference orbit serves the others. It takes `max_iter` as
    given. The others take no more than they need, which matters where they show interior.
    """
    limits, surveys, first = [], [], GROWTH * FEWEST_STEPS
    for octave in course.keys:
        view = course.key_view(octave)
        ceiling = ceiling_for(view) if max_iter is None else max_iter
        if octave == 0 and max_iter is not None:
            enough, samples = max_iter, sampler(thumbnail(view), max_iter, style.output)
        else:
            found, samples = probe(sampler, view, style.output, ceiling, first)
            is_interior = max_iter is None and samples.is_blank()
            enough = found or (FEWEST_STEPS if is_interior else ceiling)
        if octave == 0 and samples.is_blank():
            warn_caller(
                f"the film seems to end inside the set, as no probed orbit there ended in "
                f"{samples.max_iter} steps"
            )
        first = GROWTH * max(enough, FEWEST_STEPS)
        limits.append(enough)
        surveys.append(Survey.of(samples))
        advance(1)
    return limits, Tones.of(surveys, style, course.keys)
