"""Running programs against real models, tools and people, through the gateway."""
