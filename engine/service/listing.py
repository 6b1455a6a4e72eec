"""Answers the model picker's requests. They need no model, and so none of the slow imports."""

from glasschat.engine.machine import free_memory
from glasschat.engine.service.requests import ConvertedCopies, FreeMemory, ListModels
from glasschat.weights import converted
lazy from glasschat.engine.generation.remote import served_models
lazy from glasschat.engine.model_list import list_models

ListingRequest = ListModels | FreeMemory | ConvertedCopies


def answer(request: ListingRequest) -> object:
    match request:
        case ListModels(str(server), current):
            return served_models(server, current)
        case ListModels(None, current, free):
            return list_models(current, free)
        case FreeMemory():
            return free_memory()
        case ConvertedCopies(remove):
            if remove:
                converted.remove_copies()
            return sum(converted.copies().values())
    raise TypeError(request)
