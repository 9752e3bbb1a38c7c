"""The kernels of `benchmarks.loops` in Numba, under the same names and with the same arguments.

Constants are cast where they would widen float32, and inner loops run along rows, from zero, so
that LLVM makes vectors of them.
"""

import numpy as np
from numba import float32, get_num_threads, njit, prange

fast = njit(parallel=True, fastmath=True, error_model="numpy")
serial = njit(fastmath=True, error_model="numpy")
inlined = njit(fastmath=True, error_model="numpy", inline="always")


@inlined
def _share(n, part, parts):
    return slice(n * part // parts, n * (part + 1) // parts)


@fast
def p2p(t, s, q, out):
    for i in prange(len(out)):
        x, y, z = t[0, i], t[1, i], t[2, i]
        total = float32(0)
        for j in range(len(q)):
            d0, d1, d2 = x - s[0, j], y - s[1, j], z - s[2, j]
            total += q[j] / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
        out[i] = total / (4 * np.pi)


@fast
def p2p_excluding_self(t, s, q, target_to_source, out):
    for i in prange(len(out)):
        x, y, z, own = t[0, i], t[1, i], t[2, i], target_to_source[i]
        total = 0.0
        for j in range(len(q)):
            d0, d1, d2 = x - s[0, j], y - s[1, j], z - s[2, j]
            pair = q[j] / np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
            total += 0.0 if j == own else pair
        out[i] = total / (4 * np.pi)


@fast
def nbody(x, mass, softening, force):
    x0, x1, x2 = x[:, 0].copy(), x[:, 1].copy(), x[:, 2].copy()
    for i in prange(len(mass)):
        f0 = f1 = f2 = float32(0)
        for j in range(len(mass)):
            d0, d1, d2 = x0[j] - x0[i], x1[j] - x1[i], x2[j] - x2[i]
            r2 = softening + d0 * d0 + d1 * d1 + d2 * d2
            weight = mass[j] / (r2 * np.sqrt(r2))
            f0 += weight * d0
            f1 += weight * d1
            f2 += weight * d2
        force[i, 0], force[i, 1], force[i, 2] = mass[i] * f0, mass[i] * f1, mass[i] * f2


@fast
def laplacian_2d(u, out):
    for i in prange(out.shape[0]):
        above, row, below = u[i], u[i + 1], u[i + 2]
        for j in range(out.shape[1]):
            out[i, j] = above[j + 1] + below[j + 1] + row[j] + row[j + 2] - float32(4) * row[j + 1]


@fast
def heat_3d(u, alpha, out):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                centre = u[i + 1, j + 1, k + 1]
                around = u[i, j + 1, k + 1] + u[i + 2, j + 1, k + 1]
                around += u[i + 1, j, k + 1] + u[i + 1, j + 2, k + 1]
                around += u[i + 1, j + 1, k] + u[i + 1, j + 1, k + 2]
                out[i, j, k] = centre + alpha * (around - 6 * centre)


@fast
def fdtd(ez, hx, hy, c):
    n, m = ez.shape
    for i in prange(n):
        for j in range(m - 1):
            hx[i, j] -= c * (ez[i, j + 1] - ez[i, j])
        if i < n - 1:
            for j in range(m):
                hy[i, j] += c * (ez[i + 1, j] - ez[i, j])
    for i in prange(n - 2):
        for j in range(m - 2):
            curl = hy[i + 1, j + 1] - hy[i, j + 1] - hx[i + 1, j + 1] + hx[i + 1, j]
            ez[i + 1, j + 1] += c * curl


@fast
def lattice_boltzmann(f, cx, cy, w, omega, out):
    # A row at a time, since LLVM makes no vectors of a loop that stores nine populations.
    _, n, m = out.shape
    for i in prange(n):
        rho, ux, uy = np.zeros(m, np.float32), np.zeros(m, np.float32), np.zeros(m, np.float32)
        for q in range(9):
            arrived, ex, ey = f[q, i + 1 - cy[q], 1 - cx[q] :], float32(cx[q]), float32(cy[q])
            for j in range(m):
                rho[j] += arrived[j]
                ux[j] += ex * arrived[j]
                uy[j] += ey * arrived[j]
        for j in range(m):
            ux[j] /= rho[j]
            uy[j] /= rho[j]
        for q in range(9):
            arrived, ex, ey = f[q, i + 1 - cy[q], 1 - cx[q] :], float32(cx[q]), float32(cy[q])
            weight = w[q]
            for j in range(m):
                cu, u2 = ex * ux[j] + ey * uy[j], ux[j] * ux[j] + uy[j] * uy[j]
                series = float32(1) + cu * (float32(3) + float32(4.5) * cu) - float32(1.5) * u2
                out[q, i, j] = arrived[j] + omega * (weight * rho[j] * series - arrived[j])


@fast
def convolution_1d(signal, w, out):
    taps, block = len(w), 2048
    for b in prange((len(out) + block - 1) // block):
        part = out[b * block : (b + 1) * block]
        for i in range(len(part)):
            part[i] = 0
        for k in range(taps):
            weight, shifted = w[k], signal[b * block + taps - 1 - k :]
            for i in range(len(part)):
                part[i] += weight * shifted[i]


@fast
def convolution_2d(image, w, out):
    for i in prange(out.shape[0]):
        total = np.zeros(out.shape[1], np.float32)
        for a in range(5):
            row, w0, w1, w2, w3, w4 = image[i + a], w[a, 0], w[a, 1], w[a, 2], w[a, 3], w[a, 4]
            for j in range(len(total)):
                left = w0 * row[j] + w1 * row[j + 1] + w2 * row[j + 2]
                total[j] += left + w3 * row[j + 3] + w4 * row[j + 4]
        for j in range(len(total)):
            out[i, j] = total[j]


@fast
def dot_product(a, b, out):
    total = 0.0
    for i in prange(len(a)):
        total += a[i] * b[i]
    out[0] = total


@fast
def min_max(a, least, most):
    low = high = a[0]
    for i in prange(len(a)):
        low, high = min(low, a[i]), max(high, a[i])
    least[0], most[0] = low, high


@fast
def moments(x, mass, out):
    xx = xy = xz = yy = yz = zz = 0.0
    for i in prange(len(mass)):
        a, b, c = x[i, 0], x[i, 1], x[i, 2]
        xx += mass[i] * a * a
        xy += mass[i] * a * b
        xz += mass[i] * a * c
        yy += mass[i] * b * b
        yz += mass[i] * b * c
        zz += mass[i] * c * c
    out[0, 0], out[0, 1], out[0, 2] = xx, xy, xz
    out[1, 0], out[1, 1], out[1, 2] = xy, yy, yz
    out[2, 0], out[2, 1], out[2, 2] = xz, yz, zz


@fast
def unit_vector(a, out):
    total = 0.0
    for i in prange(len(a)):
        total += a[i] * a[i]
    scale = 1 / np.sqrt(total)
    for i in prange(len(a)):
        out[i] = a[i] * scale


@fast
def softmax(a, out):
    n, m = a.shape
    for i in prange(n):
        top, total = a[i, 0], float32(0)
        for j in range(m):
            top = max(top, a[i, j])
        for j in range(m):
            out[i, j] = np.exp(a[i, j] - top)
            total += out[i, j]
        for j in range(m):
            out[i, j] /= total


@fast
def histogram(a, counts):
    bins, parts = len(counts), get_num_threads()
    partial = np.empty((parts, bins), np.int32)
    for part in prange(parts):
        own = np.zeros(bins, np.int32)
        for value in a[_share(len(a), np.int64(part), parts)]:
            own[int(value * bins)] += 1
        partial[part] = own
    for b in range(bins):
        counts[b] = 0
        for part in range(parts):
            counts[b] += partial[part, b]


@serial
def prefix_sum(a, out):
    total = 0.0
    for i in range(len(a)):
        total += a[i]
        out[i] = total


@fast
def transpose(a, out):
    (n, m), block = out.shape, 32
    for b in prange((n + block - 1) // block):
        for start in range(0, m, block):
            tile = out[b * block : (b + 1) * block, start : start + block]
            source = a[start : start + block, b * block : (b + 1) * block]
            for i in range(tile.shape[0]):
                for j in range(tile.shape[1]):
                    tile[i, j] = source[j, i]


@fast
def matvec(a, v, out):
    for i in prange(len(out)):
        total = float32(0)
        for j in range(len(v)):
            total += a[i, j] * v[j]
        out[i] = total


@fast
def matvec_transposed(a, v, out):
    parts = get_num_threads()
    for part in prange(parts):
        columns = _share(len(out), np.int64(part), parts)
        total = np.zeros(len(out[columns]), np.float32)
        for j in range(len(v)):
            row, weight = a[j, columns], v[j]
            for i in range(len(total)):
                total[i] += row[i] * weight
        out[columns] = total


@fast
def matmul(a, b, out):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0
        for k in range(b.shape[0]):
            weight = a[i, k]
            for j in range(out.shape[1]):
                out[i, j] += weight * b[k, j]


@fast
def csr(starts, columns, values, x, out):
    # Unsigned indices spare the test for negative ones.
    for i in prange(len(out)):
        total = 0.0
        for j in range(np.uint32(starts[i]), np.uint32(starts[i + 1])):
            total += values[j] * x[np.uint32(columns[j])]
        out[i] = total


@fast
def tridiagonal(lower, diagonal, upper, rhs, work, x):
    n, m = x.shape
    for s in prange(n):
        factor = value = 0.0
        for i in range(m):
            scale = 1 / (diagonal[s, i] - lower[s, i] * factor)
            factor, value = upper[s, i] * scale, (rhs[s, i] - lower[s, i] * value) * scale
            work[s, i], x[s, i] = factor, value
        for i in range(m - 2, -1, -1):
            value = x[s, i] - work[s, i] * value
            x[s, i] = value


@fast
def dg_gradient(D, u, geometry, out):
    columns = np.ascontiguousarray(D.reshape(60, 20).T)
    parts = get_num_threads()
    for part in prange(parts):
        du, elements = np.empty(60, np.float32), _share(len(u), np.int64(part), parts)
        for e in range(elements.start, elements.stop):
            for i in range(60):
                total = float32(0)
                for j in range(20):
                    total += columns[j, i] * u[e, j]
                du[i] = total
            for x in range(3):
                gr, gs, gt = geometry[x, 0, e], geometry[x, 1, e], geometry[x, 2, e]
                for i in range(20):
                    out[x, e, i] = gr * du[i] + gs * du[20 + i] + gt * du[40 + i]


@fast
def spectral_laplacian(D, u, G, out):
    parts = get_num_threads()
    for part in prange(parts):
        ur, us, ut = np.empty((8, 8, 8)), np.empty((8, 8, 8)), np.empty((8, 8, 8))
        elements = _share(len(u), np.int64(part), parts)
        for e in range(elements.start, elements.stop):
            field, factors, result = u[e], G[e], out[e]
            for i in range(8):
                for j in range(8):
                    for k in range(8):
                        r = s = t = 0.0
                        for m in range(8):
                            r += D[i, m] * field[m, j, k]
                            s += D[j, m] * field[i, m, k]
                            t += D[k, m] * field[i, j, m]
                        ur[i, j, k] = factors[0, i, j, k] * r
                        us[i, j, k] = factors[1, i, j, k] * s
                        ut[i, j, k] = factors[2, i, j, k] * t
            for i in range(8):
                for j in range(8):
                    for k in range(8):
                        total = 0.0
                        for m in range(8):
                            total += D[m, i] * ur[m, j, k] + D[m, j] * us[i, m, k]
                            total += D[m, k] * ut[i, j, m]
                        result[i, j, k] = total


@fast
def lognormal(x, variance, mean, out):
    for i in prange(len(out)):
        z = np.log(x[i]) - mean
        out[i] = np.exp(-z * z / (2 * variance[i])) / (x[i] * np.sqrt(2 * np.pi * variance[i]))


@fast
def calibrate(counts, dark, gain, exposure, out):
    for i in prange(out.shape[0]):
        scale = 1 / exposure[i]
        for j in range(out.shape[1]):
            out[i, j] = gain[j] * (float32(counts[i, j]) - float32(dark[j])) * scale


@fast
def interpolate(cell, weight, table, out):
    for i in prange(len(out)):
        left = np.uint32(cell[i])
        out[i] = (1 - weight[i]) * table[left] + weight[i] * table[left + 1]


@fast
def restrict_to_coarse(fine, coarse):
    for i in prange(len(coarse)):
        coarse[i] = float32(0.25) * (fine[2 * i] + float32(2) * fine[2 * i + 1] + fine[2 * i + 2])
