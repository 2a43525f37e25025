"""What a plan for a real GPU leaves unused, so that its cap on time holds there."""

from memorywall.plan.link_rates import LinkRates, scaled

# Set from h100-sxm/training.csv, whose plans had 0.85 and 1, and of which three broke their caps.
LINK_SHARE = 0.75  # the host's other work takes a changing share of the link
TIME_SHARE = 0.87  # recomputing is slower amid a step than by itself

MEMORY_SHARE = 0.97  # of a card's usable memory, since a run leaves gaps between its values


def safe_rates(rates: LinkRates) -> LinkRates:
    return LinkRates(*(scaled(it, LINK_SHARE) for it in rates))
