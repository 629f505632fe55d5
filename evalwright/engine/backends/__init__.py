"""Other systems that run a run's trials. `base.Backend` shows how to add one, and `registry` lists them."""
