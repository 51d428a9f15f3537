"""The one model type: its weights, forward pass, sites, edges, interventions and file format."""
