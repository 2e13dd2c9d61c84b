"""Storage against compute: what live teachers and a cache would each cost for a run."""
