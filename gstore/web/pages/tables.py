"""The tables of a model's layers and of what `check` finds."""

from flask import render_template

from gstore.web.paging import paged
from gstore.web.subject import MAIN, Subject, is_asked_anyway
from gstore.web.view_cache import view_cache


def layers() -> str:
    """Render the table of layers, with their parameters and multiply-adds."""
    subject = Subject()
    if _needs_confirmation(subject):
        return render_template("slow.html", subject=subject, job="Working out its layers")
    body = subject.choices[0].body if subject.body == MAIN else subject.body
    found = view_cache().layers(subject.view_of(body))
    return render_template(
        "layers.html",
        subject=subject,
        body=body,
        layers=paged(found),
        parameters=sum(layer.parameters for layer in found),
        work=sum(layer.multiply_adds or 0 for layer in found),
        unknown=sum(layer.multiply_adds is None for layer in found),
    )


def findings() -> str:
    """Render the table of what `check` finds."""
    subject = Subject()
    if _needs_confirmation(subject):
        return render_template("slow.html", subject=subject, job="Checking it")
    return render_template("findings.html", subject=subject, findings=paged(view_cache().findings(subject.stored)))


def _needs_confirmation(subject: Subject) -> bool:
    """Return whether the graph is large, and the user has not yet agreed to wait."""
    return subject.is_large and not is_asked_anyway()
