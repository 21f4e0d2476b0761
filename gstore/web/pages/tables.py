"""The tables of a model's layers and of what `check` finds."""

from flask import render_template

from gstore.web.paging import paged
from gstore.web.subject import MAIN, Subject, is_asked_anyway
from gstore.web.view_cache import shelf


def layers() -> str:
    subject = Subject()
    if _must_be_asked(subject):
        return render_template("slow.html", subject=subject, job="Working out its layers")
    body = subject.choices[0].body if subject.body == MAIN else subject.body
    found = shelf().layers(subject.view_of(body))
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
    subject = Subject()
    if _must_be_asked(subject):
        return render_template("slow.html", subject=subject, job="Checking it")
    return render_template("findings.html", subject=subject, findings=paged(shelf().findings(subject.stored)))


def _must_be_asked(subject: Subject) -> bool:
    return subject.is_large and not is_asked_anyway()
