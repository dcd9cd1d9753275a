"""Where claims are held and judged: in Redis, or in memory."""
