from support.session_fixtures import configure, open_session

__all__ = ["configure", "open_session"]
