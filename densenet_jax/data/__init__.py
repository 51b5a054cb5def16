"""Turning any source of data into a `Dataset`, and describing it for the model, without JAX.

`opening.py` is the way in for training and evaluation, and `inputs.py` for prediction. They hand
a source to `readers/` (users' own data) or `named/` (data sets known by name), and `assembling.py`
makes a `Dataset` of what comes back.
"""
