"""What dsparity itself costs: python -m trials.cost [--reduced] [TRIAL...]"""
