import os

from managed_deepagents import connections, define_mcp

token = connections.get("stock-token", {"type": "agent"})
mcp = define_mcp(
    servers={
        "stock": {"transport": "http", "url": os.environ["STOCK_URL"], "connection": token, "timeout": 30}
    }
)
