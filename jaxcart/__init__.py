"""CART trees and linear models as jitted, batched JAX operations."""
