"""The claims of the five source texts, each judged on the dataset's reference cases."""
