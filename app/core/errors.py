class StartupError(Exception):
    """Stops start-up. The message is shown as it is, without a traceback, so it holds no secret."""
