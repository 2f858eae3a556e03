"""The trials that study a pretrained model as it stands."""
