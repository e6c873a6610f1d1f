"""How a request reaches Google: sessions, retries, paging and operation polling."""
