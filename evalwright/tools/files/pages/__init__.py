"""The data of the results page, piece by piece. The HTML report embeds all of it, and the viewer serves it on request.

`results` gives the figures, `rows` a trial's row and card, and `trial_index` how the trials relate to each other.
web/static/results.d.ts has the shapes.
"""
