from agent.admin import api_calls, imports, jobs, routines, search_terms, settings  # noqa: F401
