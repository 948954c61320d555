from . import bounds as bounds
from . import losses as losses
from . import models as models
from . import plots as plots
from . import solvers as solvers
from .adapter.rows.risk import Risk as Risk
from .api.compare import compare as compare
from .api.comparison import Comparison as Comparison
from .api.evidence import evidence as evidence
from .api.first_look import FirstLook as FirstLook
from .api.first_look import first_look as first_look
from .api.fit import Fit as Fit
from .api.from_table import from_table as from_table
from .api.loading import load as load
from .api.predictor import Predictor as Predictor
from .api.ranking import Ranking as Ranking
from .api.ranking import rank as rank
from .api.report import report as report
from .api.screening import Screening as Screening
from .api.screening import screen as screen
from .deployment.marginalization import marginalize as marginalize
from .errors import LupiError as LupiError
from .learners.pair import FirstStage as FirstStage
from .learners.pair import Pair as Pair
from .records.estimate import Estimate as Estimate

__version__: str
