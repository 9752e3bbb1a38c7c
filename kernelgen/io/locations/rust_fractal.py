"""rust-fractal's flat `.toml`."""

from kernelgen.io.locations import toml
from kernelgen.io.locations.extents import height_of_zoom, zoom_text
from kernelgen.io.locations.formulas import MAX_POWER, FoldedPower
from kernelgen.io.locations.record import Record
from kernelgen.io.locations.settings import MAX_ITER, Settings

_KEYS = ("real", "imag", "zoom", "iterations", "rotate", "fractal_type", "fractal_power")
#: The program has no such keys, so their author means a fractal that it would not draw.
_FOREIGN_KEYS = ("formula", "power", "stretch_amount")


def read(settings: Settings) -> Record:
    settings.check_spelling(_KEYS)
    for key in _FOREIGN_KEYS:
        if key in settings:
            raise settings.fault(key, "but a rust-fractal location has no such key")
    return Record(
        center=(settings.decimal("real"), settings.decimal("imag")),
        height=height_of_zoom(settings.positive("zoom")),
        rotation=settings.real("rotate", 0),
        flip=True,
        max_iter=settings.whole("iterations", 1, MAX_ITER, 1000),
        formula=_formula(settings).text,
        shape=settings.shape("image_height", "image_width", (1000, 1000)),
        endpoints=True,
    )


def can_draw(record: Record, formula: FoldedPower) -> bool:
    is_mandelbrot = formula == FoldedPower("", 2) and record.radius == Record.radius
    return is_mandelbrot and record.flip and record.endpoints


def write(record: Record) -> str:
    values = {
        "real": record.center[0],
        "imag": record.center[1],
        "zoom": zoom_text(record.height),
        "iterations": record.max_iter,
        "rotate": record.rotation,
    }
    if record.shape:
        values["image_height"], values["image_width"] = record.shape
    return toml.dumps(values)


def _formula(settings: Settings) -> FoldedPower:
    kind = settings.text("fractal_type", "mandelbrot").lower()
    if kind == "burningship":
        settings.require("fractal_power", 2, "rust-fractal's Burning Ship of that power")
        return FoldedPower("absx absy", 2)
    if kind != "mandelbrot":
        raise settings.unsupported("fractal_type", "that; it reads mandelbrot and burningship")
    return FoldedPower("", settings.whole("fractal_power", 2, MAX_POWER, 2))
