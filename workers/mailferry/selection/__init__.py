"""The filters, shared by poller, parser and preview."""
