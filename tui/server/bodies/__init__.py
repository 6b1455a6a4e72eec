"""The bodies of requests, and the orders that they stand for. No field passes unread."""
