"""What a GET can ask for: each vendor's list of models, one model of it, and what Ollama has loaded."""

import re
from urllib.parse import unquote

PATH = r"(?:/(?P<gateway>\w+))?/(?P<version>v1|v1beta)/models(?:/(?P<name>.+))?"


def parse(path, headers):
    """The vendor that is asked, and the model that it is asked about, if any."""
    found = re.fullmatch(PATH, path.partition("?")[0])
    if not found:
        return None, None
    own = "anthropic" if "anthropic-version" in headers else "responses"
    is_gemini = found["version"] == "v1beta" or "x-goog-api-key" in headers
    vendor = found["gateway"] or ("gemini" if is_gemini else own)
    return vendor, found["name"] and unquote(found["name"])


def entry(vendor, name, model):
    if vendor == "anthropic":
        return {
            "type": "model",
            "id": name,
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": model.max_input_tokens,
            "max_tokens": model.max_output_tokens,
        }
    if vendor == "gemini":
        return {
            "name": f"models/{name}",
            "inputTokenLimit": model.max_input_tokens,
            "outputTokenLimit": model.max_output_tokens,
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        }
    return {
        "object": "model",
        "id": name,
        "created": 0,
        "owned_by": "system",
        "shutdown_date": model.shutdown_date,
    }


def page(vendor, models):
    entries, names = [entry(vendor, name, model) for name, model in models.items()], list(models)
    if vendor == "anthropic":
        return {"data": entries, "has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"models": entries} if vendor == "gemini" else {"object": "list", "data": entries}


def loaded_in_ollama(requests, window):
    """Ollama loads a model on its first request, and lists none before."""
    names = {request.model if ":" in request.model else f"{request.model}:latest" for request in requests}
    return {"models": [{"name": name, "model": name, "context_length": window} for name in sorted(names)]}
