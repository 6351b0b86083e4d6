"""Recommendation: the textbook's six films, and then ratings from 1 to 5 with most of them missing."""

import numpy as np
import pandas as pd

from ebm.applications import Recommender

films = ["Harry Potter", "Avatar", "LOTR 3", "Gladiator", "Titanic", "Glitter"]
users = ["111000", "101000", "111000", "001110", "001101", "001110"]
likes = [
    (user, film, int(mark))
    for user, marks in enumerate(users, 1)
    for film, mark in zip(films, marks, strict=True)
]

genres = Recommender(n_hidden=2).fit(likes, seed=0)
print(pd.DataFrame(genres.model.weights, genres.items, ["hidden 1", "hidden 2"]).round(1))
newcomer = dict.fromkeys(films, 0) | {"Gladiator": 1, "Titanic": 1}
codes = {user: genres.tastes(user).round() for user in range(1, 7)} | {"new": genres.tastes(newcomer).round()}
print(*(f"user {user}: {code}" for user, code in codes.items()), sep="\n")
print("For someone who likes Avatar:", genres.recommend({"Avatar": 1}, 2), sep="\n")

# Each of 600 users has a taste in three dimensions, and rates a third of 60 films.
rng = np.random.default_rng(0)
scores = 3.3 + 0.6 * rng.normal(size=(600, 3)) @ rng.normal(size=(3, 60)) + rng.normal(0, 0.4, (600, 60))
table = (
    pd.DataFrame(scores.round().clip(1, 5)).stack().rename_axis(["user", "item"]).reset_index(name="rating")
)
known = table.sample(frac=1 / 3, random_state=0)
unknown = table.drop(known.index)

guesses = {
    "item means": unknown["item"].map(known.groupby("item")["rating"].mean()),
    "RBM": Recommender().fit(known, seed=0).predict(unknown),
}
errors = {name: np.sqrt(np.mean((guess - unknown["rating"]) ** 2)) for name, guess in guesses.items()}
print(*(f"{name}: off by {error:.2f} stars" for name, error in errors.items()), sep="\n")
