"""An RBM as a classifier of handwritten digits, trained in three ways. Needs scikit-learn for the data."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ebm.applications import Classifier

images, digits = load_digits(return_X_y=True)
train, test, train_digits, test_digits = train_test_split(images / 16, digits, random_state=0)

errors = {}
for objective in ("generative", "discriminative", "hybrid"):
    classifier = Classifier(n_hidden=200, objective=objective).fit(train, train_digits, epochs=100, seed=0)
    errors[objective] = (classifier.predict(test) != test_digits).mean()
    print(f"{objective:<15}{errors[objective]:.1%} wrong")

chances = classifier.predict_proba(test[:1])[0]
print(f"The first test image is a {test_digits[0]}; p(digit | image) is", chances.round(3))
