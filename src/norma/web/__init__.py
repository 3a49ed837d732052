"""The inspector and the playground: pages drawn from the journal, and the server for them."""
