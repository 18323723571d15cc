"""The only importer of the drivers: contexts, pools, pipelines, transfers, replay and timing."""
