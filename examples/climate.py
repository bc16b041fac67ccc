"""A climate analysis in xarray: write years of daily temperatures, append one more, and query them."""

import tempfile
from pathlib import Path

import numpy as np
import swath
import xarray as xr

LAT, LON = np.linspace(-88, 88, 45), np.arange(0.0, 360, 4)
WARMING = 0.2
"""Kelvins a year."""


def simulate(year: int) -> xr.Dataset:
    """A year of surface temperatures: latitude, seasons, a trend and weather."""
    time = xr.date_range(f"{year}-01-01", f"{year}-12-31")
    latitude = np.radians(LAT)[:, None]
    season = -np.cos(2 * np.pi * np.arange(len(time)) / len(time))[:, None, None]
    weather = np.random.default_rng(year).normal(0, 2, (len(time), len(LAT), len(LON)))
    kelvins = 255 + 45 * np.cos(latitude) + 15 * season * np.sin(latitude) + WARMING * (year - 2020) + weather
    return xr.Dataset(
        {"temperature": (("time", "lat", "lon"), kelvins.astype("float32"), {"units": "K"})},
        {"time": time, "lat": LAT, "lon": LON},
    )


def main(folder: Path) -> None:
    path = folder / "climate.zarr"

    # Dask chunks need not match the shards that swath chooses.
    history = xr.concat([simulate(year) for year in range(2020, 2023)], "time")
    swath.xarray.to_zarr(history.chunk(time=100), path)
    swath.xarray.to_zarr(simulate(2023), path, append_dim="time")

    temperature = xr.open_dataset(path, engine="swath").temperature
    print(f"{dict(temperature.sizes)} in shards of {temperature.encoding['shards']}")

    # Each selection reads only the chunks that it touches.
    print(f"Hottest cell on 2023-07-01: {temperature.sel(time='2023-07-01').max():.1f} K")
    cities = xr.Dataset(
        {"lat": ("city", [59.9, -1.3, -33.9]), "lon": ("city", [10.8, 36.8, 151.2])},
        {"city": ["Oslo", "Nairobi", "Sydney"]},
    )
    series = temperature.sel(lat=cities.lat, lon=cities.lon, method="nearest").load()
    print(series.groupby("time.season").mean().to_pandas().astype(float).round(1))

    # With chunks={}, each Dask task reads one shard.
    lazy = xr.open_dataset(path, engine="swath", chunks={}).temperature
    global_mean = lazy.weighted(np.cos(np.radians(lazy.lat))).mean(["lat", "lon"]).compute()
    yearly = global_mean.groupby("time.year").mean()
    trend = np.polyfit(yearly.year, yearly, 1)[0]
    print(f"Warming: {trend:.2f} K a year")
    assert abs(trend - WARMING) < 0.01


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
