"""An agent's tools: their specs, and answering their calls."""
