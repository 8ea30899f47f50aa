"""The model language: text in, an immutable Model out."""

from thetahat.language.binding import bind
from thetahat.language.model import Atom, Column, Distribution, Formula, HasLabel, Model, Parameter, Prior, Quantity

__all__ = ["Atom", "Column", "Distribution", "Formula", "HasLabel", "Model", "Parameter", "Prior", "Quantity", "bind"]
