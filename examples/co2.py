"""Weekly CO₂ at Mauna Loa (Keeling and Whorf, as shipped by statsmodels): trend plus season.

The last six years are held out and forecast. Dates go in as they are, and so do the missing weeks.
"""

import datetime
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import jbayes as jb
from jbayes.basis import Auto, BSpline, Constant, Fourier


def main() -> None:
    weekly = co2.load_pandas().data["co2"]
    past, dates = weekly[:"1995"], weekly.index
    trend = BSpline(dates[0], dates[-1], size=16)
    season = Fourier(period=datetime.timedelta(days=365.2422), harmonics=4)
    post = jb.fit(past.index, past, Constant() + trend + Auto() + season)
    print(post.summary())

    figure, panels = plt.subplot_mosaic("AA;BC", figsize=(11, 7), layout="constrained")
    recent, year = dates[dates.year >= 1988], dates[dates.year == 1990]
    for name, found, title in (
        ("A", post.predict(recent), "Fit and forecast"),
        ("B", post.term(2, dates), "Departures from the trend"),
        ("C", post.term(3, year), "The season"),
    ):
        found.plot(panels[name], linewidth=1)
        panels[name].set(title=f"{title}, with 95% band", xlabel="", ylabel="ppm")
    panels["A"].plot(weekly[recent], "k.", markersize=2)
    panels["A"].axvline(past.index[-1], color="grey", linestyle="--")
    future = weekly["1996":].dropna()
    error = np.sqrt(np.mean((post.predict_mean(future.index) - future) ** 2))
    print(f"Forecast RMS error: {error:.2f} ppm")
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/co2.png")


if __name__ == "__main__":
    main()
