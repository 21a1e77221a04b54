"""Lists the packages, as the shipped specs lie beside the package but are installed inside it."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["graphrl*"]), "graphrl.agents_specs"])
