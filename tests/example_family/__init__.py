"""A minimal model family, which flags pixels far from the class mean. See test_model_family.py."""
