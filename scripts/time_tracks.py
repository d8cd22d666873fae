"""Time `serwed prepare --track` on a simulated global archive with GridSat-B1's grid, one file per time."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

COORDINATES = {"lat": -70 + 0.07 * np.arange(2000), "lon": -180 + 0.07 * np.arange(5143)}


def write_archive(directory: Path, times: pd.DatetimeIndex, is_compressed: bool) -> None:
    packed = np.random.default_rng(0).integers(0, 9000, (1, 2000, 5143), np.int16)
    field = ("time", "lat", "lon"), packed, {"units": "K", "scale_factor": 0.01, "add_offset": 200.0}
    encoding = {"irwin_cdr": {"zlib": True, "complevel": 1, "chunksizes": packed.shape} if is_compressed else {}}
    directory.mkdir()
    for timestamp in times:
        grid = xr.Dataset({"irwin_cdr": field}, COORDINATES | {"time": [timestamp]})
        grid.to_netcdf(directory / f"{timestamp:%Y%m%d%H}.nc", engine="h5netcdf", encoding=encoding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500, help="20.6 MB each")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--compressed", action="store_true", help="store each time as one compressed chunk")
    options = parser.parse_args()
    times = pd.date_range("2018-08-01", periods=options.files, freq="3h")
    with tempfile.TemporaryDirectory() as directory:
        write_archive(Path(directory, "archive"), times, options.compressed)
        positions = {"lat": np.linspace(10, 35, options.frames), "lon": np.linspace(190, 150, options.frames)}
        track = pd.DataFrame({"storm": "simulated", "time": times[: options.frames], "wind": 80} | positions)
        track.to_csv(Path(directory, "track.csv"), index=False)
        command = [sys.executable, "-m", "serwed_jax", "prepare", "archive", "--track", "track.csv", "--out", "a.zarr"]
        start_time = time.monotonic()
        output = subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout
        seconds, peak_kilobytes = time.monotonic() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{output.splitlines()[0]}\n{seconds:.1f} s, {peak_kilobytes / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
