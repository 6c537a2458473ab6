"""Threads, memory and progress: what a fit takes from its process."""
