"""How far the model is from records that no fit has seen."""
