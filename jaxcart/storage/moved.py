"""Where pickles of released versions look for the classes that have since moved."""

import sys

from jaxcart import functional

sys.modules |= {
    "jaxcart.core.cart": functional,
    "jaxcart.core.cart.bins": functional.bins,
    "jaxcart.core.cart.fitted": functional.fitted,
    "jaxcart.core.cart.validation": functional.validation,
}
