"""Fractalshades on one view. It runs in a process of its own, since it needs an older NumPy.

    python fractalshades_zoom.py FILE

The file is an .npz with the view, and is replaced by one with the counts and two times: that of the
pixel loop, and that of the reference orbit and its table of skips. The loop computes only counts.
"""

import sys
import tempfile
import time

import fractalshades as fs
import fractalshades.models
import numpy as np


def best_time(function):
    times = []
    while len(times) < 3 and sum(times) < 20:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def render(view, folder, finds_nucleus):
    fs.settings.no_newton = not finds_nucleus
    f, (rows, columns) = fs.models.Perturbation_mandelbrot(folder), view["shape"].tolist()
    x, y, width = map(str, view["numbers"])
    place = {"x": x, "y": y, "dx": width, "nx": columns, "xy_ratio": columns / rows}
    f.zoom(precision=int(view["digits"]), theta_deg=0.0, **place)
    limits = {"max_iter": int(view["max_iter"]), "M_divergence": 2.0, "epsilon_stationnary": 1e-3}
    f.calc_std_div(calc_name="c", subset=None, BLA_eps=1e-8, calc_dzndc=False, **limits)

    def pixels():
        f._calc_data["c"]["need_new_mmap"] = True
        f.calc_raw("c")

    def orbit():
        f.ref_point_matching = lambda: False
        f.get_FP_orbit()
        f.get_BLA_tree(f.Zn_path, 1e-8)

    # Numba compiles in the first call.
    f.calc_raw("c", tile_validator=lambda chunk: chunk == next(iter(f.chunk_slices())))
    times = best_time(pixels), best_time(orbit)
    counts = np.empty((rows, columns), int)
    for chunk in f.chunk_slices():
        left, right, top, bottom = chunk
        counts[top:bottom, left:right] = f.reload_data(chunk, "c")[-1].reshape(bottom - top, -1)
    return counts, times


if __name__ == "__main__":
    fs.settings.verbosity = 0
    view, results = dict(np.load(sys.argv[1])), []
    for finds_nucleus in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            results.append(render(view, folder, finds_nucleus))
    # Each figure is that of the setting which suits it better.
    warm, whole = np.min([(pixels, pixels + orbit) for _, (pixels, orbit) in results], axis=0)
    np.savez(sys.argv[1], counts=results[0][0], warm=warm, whole=whole)
