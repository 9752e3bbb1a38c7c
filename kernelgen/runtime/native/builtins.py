"""OpenCL C's types, constants and functions, for a compiler that knows only its grammar."""

import re

_SCALARS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double")
_WIDTHS = (2, 3, 4, 8, 16)
_TYPE = re.compile(rf"(as_|convert_|)(({'|'.join(_SCALARS)})({'|'.join(map(str, _WIDTHS))}|))")
_OVERLOAD = "static inline __attribute__((overloadable, always_inline))"

_ALWAYS = """
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong, size_t;
#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define M_PI 3.14159265358979323846
"""

#: By their arguments, the functions that come from the C library, one lane at a time.
_FROM_LIBRARY = {
    "x": "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc cbrt tgamma lgamma",
    "x y": "atan2 hypot pow fmod nextafter",
}
#: The arguments and value of those that are instructions, for any width.
_OF_FLOATS = {
    **{
        name: ("x", f"__builtin_elementwise_{name}(x)")
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "round")
    },
    "fabs": ("x", "__builtin_elementwise_abs(x)"),
    "rsqrt": ("x", "1 / __builtin_elementwise_sqrt(x)"),
    "fmin": ("x y", "y < x || x != x ? y : x"),
    "fmax": ("x y", "y > x || x != x ? y : x"),
    "copysign": ("x y", "__builtin_elementwise_copysign(x, y)"),
    "fma": ("x y z", "__builtin_elementwise_fma(x, y, z)"),
    "mad": ("x y z", "x * y + z"),
}
_OF_ANY = {"min": ("x y", "y < x ? y : x"), "max": ("x y", "x < y ? y : x")}
_MACROS = {
    "abs": "#define abs(x) __builtin_elementwise_abs(x)",
    "select": "#define select(a, b, c) ((c) ? (b) : (a))",
    "isnan": "#define isnan(x) ((x) != (x))",
    "isinf": "#define isinf(x) (__builtin_elementwise_abs(x) == INFINITY)",
    "isfinite": "#define isfinite(x) (__builtin_elementwise_abs(x) < INFINITY)",
}


def declarations(source: str) -> str:
    """Those that the source uses. All of them would take longer to parse than most kernels."""
    lines = [_ALWAYS]
    lines += [
        f"typedef {scalar} {scalar}{width} __attribute__((ext_vector_type({width})));"
        for scalar in _SCALARS
        for width in _WIDTHS
    ]
    types = {"int", "uint", "long", "ulong", "float", "double"}
    for word in sorted(set(re.findall(r"\w+", source))):
        if match := _TYPE.fullmatch(word):
            prefix, name, _, width = match.groups()
            types.add(name)
            if prefix == "as_":
                lines.append(f"#define {word}(x) __builtin_astype((x), {name})")
            elif prefix:
                value = f"__builtin_convertvector((x), {name})" if width else f"(({name}) (x))"
                lines.append(f"#define {word}(x) {value}")
    for name in sorted(set(re.findall(r"(\w+)\s*\(", source))):
        lines += [_MACROS[name]] if name in _MACROS else []
        lines += filter(None, (_overload(name, each) for each in sorted(types)))
    return "\n".join(lines)


def _overload(name: str, type_name: str) -> str | None:
    scalar = type_name.rstrip("0123456789")
    known = _OF_ANY
    if scalar in ("float", "double"):
        known = known | _OF_FLOATS
        for arguments, names in _FROM_LIBRARY.items():
            if name in names.split():
                known = {name: (arguments, _by_lanes(name, arguments, scalar, type_name))}
    if name not in known:
        return None
    arguments, value = known[name]
    parameters = ", ".join(f"{type_name} {argument}" for argument in arguments.split())
    return f"{_OVERLOAD} {type_name} {name}({parameters}) {{ return {value}; }}"


def _by_lanes(name: str, arguments: str, scalar: str, type_name: str) -> str:
    function, width = f"__builtin_{name}{'f' * (scalar == 'float')}", type_name[len(scalar) :]
    lanes = [f"[{k}]" for k in range(int(width))] if width else [""]
    calls = [f"{function}({', '.join(x + lane for x in arguments.split())})" for lane in lanes]
    return f"({type_name}) ({', '.join(calls)})"
