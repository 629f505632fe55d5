"""Running trials on other machines, through Temporal. Only `options` can be imported without the extra."""
