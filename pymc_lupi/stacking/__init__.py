"""The learners of ``train``: closed forms and boosting, and the stack that combines them."""
