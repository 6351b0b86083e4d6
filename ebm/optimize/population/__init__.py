"""The default search for models of binary and spin units without factors.

Any such model is a spin glass without fields. A word holds one spin of 32 replicas, a set bit for +1.
"""
