"""Running the recipe, which fits a head in closed form and needs no Trainer."""
