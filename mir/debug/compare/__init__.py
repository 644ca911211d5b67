"""Runs two models, or one in two engines, and finds the first tensor on which they disagree.

One side is the *reference*, and the other the *subject*. In the order of a comparison:

    inputs      makes the same feeds for both
    record      runs the reference, and keeps its tensors on disk
    run         does so step after step, and has
    subject     run the other side, and show each tensor to
    match       which looks for its counterpart among the recorded ones, asking
    measure     how far two tensors are apart, and
    tolerance   whether they then agree
    verdict     drops false mismatches once the run is over, and checks the outputs
    report      gives the result as data, text and a picture
"""
