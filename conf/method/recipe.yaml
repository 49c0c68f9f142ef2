# The closed-form recipe of `uda adapt`. It takes no steps, so a setting of training is refused.
name: recipe

recipes:
  default:
    {batch_size: null, epoch_over: null, max_epochs: null, holdout: 0, crop: resized,
     compare_with_source_only: true}
