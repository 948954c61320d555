"""The sampler's tunable numbers, in the order of a run.

Guards against overflow and rounding stay in the formulas. A name that ends in ``SPEND`` is the
divisor of the evaluations that remain.
"""

from typing import NamedTuple


class Size(NamedTuple):
    """As many evaluations as ``work`` array elements pay for, within limits."""

    work: float
    least: float
    most: float

    def at(self, cost: float) -> float:
        """The number for a target of this cost."""
        return min(max(self.work / cost, self.least), self.most)


class Pace(NamedTuple):
    """The share of particles that stays effective at each step, and the most sweeps after it."""

    ess: float
    sweeps: int


BUDGET = Size(2.5e10, 1500, 1e7)  # A minute or two.
USUAL_ROWS = 5e4  # With more, the budget's work grows in proportion,
MOST_PATIENCE = 30  # up to this factor.
PRODUCT_WORK = 1 / 16  # For each entry of the dense matrices that draw or move a particle.
FACTORISATION_WORK = 1 / 16  # For each column cubed.
FLOP_WORK = 1 / 64
PRIOR_DRAWS = Size(2e9, 2**10, 2**22)  # Tried before the data count as impossible.
FEWEST_DRAWS = 24  # With a finite density, to fit or tune anything.
MOST_BURN_IN_ROUNDS = 80  # Of Markov chains on a prior that cannot be drawn from.
MOST_DENSE_COLUMNS = 500  # For a check whose time grows as their cube.
DENSE_WORK = 3e6  # Divided by that cube, how many matrices such a check may follow.

# Exploring
COSTLY_EXPLORING = 1.5e9
HOPE = 2  # Explorations often take less than is expected, but seldom by more than this factor.
CHAIN = Size(1.5e5, 64, 256)
MOST_CHAINS = 16
CHAIN_SPEND = 3
CHAIN_PACE = Pace(0.35, 3)
FINISHED_ESS = 0.2  # Of a last step that the budget forced, for the chain to count as finished.
EXPLORING_RESERVE = 0.6  # The share of the budget below which no more chains are added.
ISLANDS = 32
ISLAND_SIZE = 16
ISLAND_PACE = Pace(0.5, 3)
RECENTRE_AFTER = 4  # The factor by which the temperature has grown.
CURVATURE_PROBES = 32
UNSEEN_MASS = 0.04  # If one search alone found more, other modes may be missing.

# Climbing
CLIMBS = Size(3.5e6, 128, 2**15)
COSTLY_CLIMBS = Size(1e8, 24, 2**15)  # Fewer still, at millions of elements.
CLIMB_STEPS = 60
VAGUE_SPREAD = 20
CLIMB_SPEND = 4
FEWEST_VISITS = 4  # To each peak, and twice as many in all, where only climbs look for modes.
LBFGS_MEMORY = 6
FINALISTS = Size(1e7, 12, 48)
MOST_LEVELS, MOST_LEVEL_COLUMNS, LEVEL_STEPS = 64, 60, 10
"""A search at every level of the labels: their levels in all, the other columns, and its steps."""
MOST_SEARCHES = 6
RUGGED_SIGHTINGS = 6  # Of the highest peak, where most climbs end on one of their own.
FEWEST_SIGHTINGS = 3  # With fewer in the end, the fit is unreliable.
RUGGED_SAMPLE = 12  # The best climbs, whose ends show whether the landscape is rugged.
SAME_HEIGHT = 0.05  # Nats within which two peaks count as mirror images.
VALLEY_DEPTH = 0.5  # Nats by which the density must dip between two basins.
RUGGED_COLUMNS = 64
RUGGED_WORK = 3e9
MOST_COMPONENTS = 256
MISSED_PEAK = 2.0  # Nats by which the reference is too low there.
NEGLIGIBLE_MODE = 1e-3
NEW_PEAK_SHARES = (0.005, 0.9)  # The limits of a new peak's share of the reference.
NEW_PEAK_DF = 10.0
LEAST_PEAK_SHARE = 0.03  # Of an equal share, in a reference that is made of peaks.

# Newton's method
MOST_NEWTON_STEPS = 60
FEW_NEWTON_COLUMNS = 6  # With more, L-BFGS climbs between the steps.
MOST_ASCENTS = 8
ASCENT_STEPS = 100
ASCENT_GAIN = 0.03  # Nats in four steps, below which Newton's method takes over.
NUDGE = 0.1  # The share of a column's width across which its curvature is measured.
SETTLED_STEP = 0.01  # The squared length, in standard deviations, of a step too short to take.
STEP_LENGTHS = ((1.0, 2.5), (0.3, 0.09, 0.027), (3e-3, 3e-4, 3e-5, 3e-6, 3e-7))

# Moves
HAMILTONIAN_ACCEPTANCE = 0.72
WALK_ACCEPTANCE = 0.3
LABEL_ACCEPTANCE = 0.5
STUCK_ACCEPTANCE = 0.05  # A sweep that accepts less does not count.
TRAJECTORY = 1.5  # A quarter of a Gaussian's period gives an independent draw.
MOST_LEAPFROGS = 10
MOST_PROPOSALS = 48  # Of one kind in one sweep.
TINY_STEPS = 0.08  # The share of steps that suit a particle in a narrow place.
RANK_CORRELATION = 0.55  # Of densities before and after, at which moves stop.

# Fitting the reference
MIXTURE_SIZES = (2, 4, 8, 16, 32)
CHEAP_MIXTURE_COLUMNS = 16  # With fewer, a size that does not help is not yet the last.
SLICE_COUNTS = (3, 6, 12)
DEGREES_OF_FREEDOM = (4.0, 10.0, 30.0, 300.0)
VARIANCES = (0.8, 1.0, 1.2, 1.5, 2.0)
FIT_FACTORISATIONS = 30  # About, for each component.
EM_STEPS = 8
CLOSE_ENOUGH = 0.3  # A variance of the log weights that needs no larger mixture.
LEAST_IMPROVEMENT = 0.03  # In the held-out score, for a more complex reference.
WARP_GAIN = 6.0  # The log likelihood that a column's two powers must add.
WARP_POWERS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.25, 1.5, 1.8, 2.2)
MOST_SCORED_DRAWS = 400
WIDE_SHARE = 0.1  # Of each component, in its wider and heavier copy.
WIDE_DF = 2.5
WIDE_VARIANCE = 1.5

# Pilots. An ESS is a share of the draws.
PILOT = Size(4e6, 1024, 2048)
COSTLY_PILOT = Size(2e8, 256, 2048)
LARGEST_PILOT = 8192
PILOT_SPEND = 3
GOOD_ESS = 0.15  # Not worth refitting.
USABLE_ESS = 0.05  # Below it, one importance step is not enough.
POOR_ESS = 0.02  # Below it, one component may cover many modes.
MOST_REFITS = 4
LEAST_REFIT_GAIN = 1.3  # The factor by which a refit must raise the ESS for another to follow.
SCOUTS = 256  # Tempered first, when the reference came from a nearby posterior.
REFIT_PACE = Pace(0.5, 3)
DEFENSIVE_SHARE = 0.05  # Of the first reference in a refitted one.
BRIDGE_SPEND = 8
BRIDGE_PACE = Pace(0.75, 3)
CAREFUL_PACE = Pace(0.9, 6)

# Refits
REFIT_STARTS = Size(2e8, 128, 1024)
LOST_MODE = 10.0  # Nats by which an earlier draw outweighs every new one.
CHAIN_ESS = 0.08  # The least that a sweep must add, for each chain.
CHAIN_EVALUATIONS = 12  # What an effective draw usually takes.
FIRST_CHAIN_SWEEPS = 8
DRIFTING_ERRORS = 4.5  # Standard errors between the means of the chains' halves.

# Many rows
SUBSAMPLE = 1000
ROWS_PER_COLUMN = 20
LARGEST_SUBSAMPLE = 0.15  # As a share of the rows.
GAUSSIAN_ESS = 0.7  # Below it, the peaks' reference is refitted to Markov chains.
WANDERERS = 128
WANDERING_ROUNDS = 12

# The latent route
FEWEST_LATENT = 6
SMALLEST_EFFECT = 4
FEW_HYPERPARAMETERS = 40  # With more, a vector of fixed effects that is most of them is latent too,
MANY_HYPERPARAMETERS = 60  # and with more still, any long one.
MOST_HYPERPARAMETERS = 100
MANY_SCALES = 12  # More hyperparameters than this strain the general route, and flattened pilots.
SMALL_DENSE_BLOCK = 24  # With fewer latent variables, climbing to the joint peak is quicker.
LARGE_DENSE_BLOCK = 100  # Latent variables that strain it too, if they are Gaussian.
FEW_SPOILERS = 24  # Columns that are left to the hyperparameters if the rest are then Gaussian.
MOST_ABSORBED = 8  # Vectors that may join such a block.
BRANCHES = 8  # Into which a range of variables is divided, in the search for neighbours.
HUB_RANGES = 32  # A variable that touches more ranges is not followed into them.
MOST_PATTERN_PROBES = 2048
MOST_BORDER = 2048
WIDE_BAND = 32
WORTH_A_TEMPLATE = Size(3e6, 40, 200)  # Gradients for one precision.
TEMPLATE_NUDGES = 8
BALANCING_POWERS = (2, 1, 1.65, 1.15, 1.9, 1.35)
BALANCING_ROUNDS = 5
BALANCED = 1e-3
TEMPLATE_TRIAL = 0.2  # How far each hyperparameter is moved, to see whether a template holds.
TEMPLATE_MISFIT = 0.01  # Its squared error there, as a share of the squared change.
OPERATION_WORK = 4000  # Python's, for one step of a graph in a batch however small.
HELD_CALL_WORK = 5e4  # Python's, for each value of the hyperparameters in a batch.
MOST_CHORD_STEPS = 6
DAMPINGS = (0.0, 1e-3, 0.03, 1.0, 30.0, 1e3, 1e6)  # Of a diagonal, until a precision factors.
LATENT_NUDGE = 1e-3  # As NUDGE, for a latent variable.
LATENT_BACKTRACKS = 12
LATENT_FAILURES = 2  # To find the latent mode, after which a climb is given up.
NOTABLE_BEND = 1e-3  # Of the log volume, as a share of the curvature, to need its cross terms.
LINEAR_REACH = 4.0  # Standard deviations from a peak within which the latent mode moves linearly.
LARGEST_GROUP = 5  # For a lattice.
LATTICE_SIZES = (3, 5, 8, 13, 21, 34, 55, 89, 144, 233)
LATTICE_SCALES = (0.75, 1.2, 1.7)
NODES_PER_DEPTH = 10  # At least, for each factor of e between a spike and its other mode.
ANNEALING_STAGES = (4, 8, 16, 32, 64, 128, 256)
TRIAL_PAIRS = 32  # Of draws, by which a way of drawing is judged.
MOST_PROBES = 400  # Gradients for one precision.
LATENT_CELLS = 2**18  # In one array of a batch.
LATENT_CLIMBS = Size(4e6, 2, 8)
LATENT_CLIMB_WORK = 3e8  # Allowed for each at least.
LATENT_SEARCH_WORK = 1.5e9  # Divided by the climbs so far, after which two visits to each peak do.
LATENT_FALSE_STARTS = 8
LATENT_STEPS = 12
COSTLY_DRAW = 1e6  # Where a particle takes more work, these two are good enough:
COSTLY_ESS = 0.4
COSTLY_LATENT_VARIANCE = 0.6
LATENT_VARIANCE = 0.2  # Of the log weights for fixed hyperparameters, to aim for.
EXACT_LATENT_VARIANCE = 1e-4
SPARE_NODES = Size(2e4, 0, 34)  # Of a lattice that is finer than that aim needs.
USABLE_LATENT_VARIANCE = 1.5
LATENT_PILOT = Size(5e8, 128, 8192)
SCOUTING_WORK = 1e9
LATENT_SCOUTS = 3  # Pilots of a flattened posterior.
EXPOSED_ESS = 0.5  # The share of the best ESS so far below which a pilot has exposed a hole.
FLATTENING_POWER = 0.4
LEAST_LATENT_GAIN = 1.2  # As LEAST_REFIT_GAIN, over two pilots.
MOST_LATENT_PILOTS = 16
CLOSE_LATENT_ESS = 0.8
GOOD_LATENT_ESS = 0.4
LATENT_DEFENSIVE_SHARE = 0.15
FAIR_LATENT_ESS = 0.1
USABLE_LATENT_ESS = 0.01
MOST_UNRESOLVED = 0.01
CHECKED_COLUMNS = 64  # Up to here the general exploration runs as well, as a check.
CHECKED_COST = 3e4
COSTLY_PRECISION = 2e6  # A small model whose precision takes more work tries climbing first.
NOTABLE_OTHER_MODES = 0.003  # The mass of the latent variables' other modes, in all.
NOTABLE_VARIABLE_MODE = 1e-4  # That of one variable's.
NARROWER_MODE = 5  # A ratio of two modes' widths at which one lattice cannot suit both.
TAIL_DEPTHS = (6, 8, 10)  # Strides from the peak, at which a tail must be falling.
LEVEL_TAIL = 0.05  # Nats by which it must fall from each to the next.
DEEPEST_TAIL = 30  # Nats below the peak at which a tail no longer matters.
SLAB_DEPTHS = (12, 36, 108, 324, 972, 2916, 8748)  # In standard deviations of the peak.
NOTABLE_SLAB = 0.005  # As a share of the peak's mass.
VALLEY_STARTS = 4  # Prior draws, and as many mirror images, tried before a search stops early.

# Measuring
REPLICATE = Size(6e6, 16, 256)
TEMPERED_EVALUATIONS = 5e5  # What a tempered run usually takes.
MEASURING_WORK = 2.5e9  # Beyond it, the tolerance and the draws may be missed
LENIENCE = 2.5  # by this factor.
FEWEST_PARTICLES = 512
TRACE_WORK = 2e9  # Spent on effective draws beyond those that the tolerance needs.
BLOCK_SIZE = 8  # Replicates in one task.
FEWEST_BLOCKS = 4
TRIAL_BLOCKS = 24  # A first sampler that is still in doubt by then is replaced.
MOST_BLOCKS = 256

# Diagnostics
DRIFT_CHAINS = Size(2e7, 64, 256)
MOST_CHECKED_COST = 2e5  # For one importance step to be checked for drift and funnels.
DRIFT_SWEEPS = 150
DRIFT_GLANCE = 50  # Sweeps after which chains that show no drift stop.
DRIFT_WARM_UP = 4
DRIFT_TAIL = 0.05  # The share of a run with the highest ratios, whose visits the chains count.
STILL_TAIL = 0.057  # Chains that spend less of their time there show no drift.
WATCHED_ESS = 0.55  # Below it, an importance step that may have a funnel is checked.
FUNNEL_COLUMNS = 20  # With fewer and no hierarchy, a funnel is too shallow to hide.
SHORT_SCHEDULE = 5  # Stages from the prior within which a second run starts there.
MOST_PARETO_K = 0.7
HEAVY_WEIGHT = 0.01
HEAVY_REPLICATE = 0.15
UNRELIABLE_ERROR = 0.1
NOTABLE_UNREACHED = 0.03
OUTWEIGHING = 0.1  # Nats above the largest weight, for a known draw to count as unreached.
CATCHING_UP_ROUNDS = 4  # Of moves, after which such a draw is no straggler.
UNRELIABLE_UNREACHED = 0.07
NOTABLE_SHARE = 0.05  # Of NaN likelihoods, or of the mass that a trace missed.

# Funnels
MOST_FUNNELS = 6
FUNNEL_STRIDE = 0.5
FUNNEL_STEPS = 12
FIRST_FUNNEL_UPDATES = 8
FUNNEL_UPDATES = 3  # Newton steps after each stride.
FUNNEL_DRAWS = 512
NEGLIGIBLE_LOG_DENSITY = -7.0
FUNNEL_TAILS = (0.01, 0.03, 0.1)  # Shares of the draws, beyond which the masses are compared.

# Rays
MOST_RAYS = 256
RAY_WORK = 3e7
MOST_RAY_WORK = 1e6  # Of one gradient for each column, on a route that has followed the tails.
RAY_STRIDE = 1.5
RAY_STEPS = 14  # With the stride, they shrink a scale by 10⁹, which double precision resolves.
MOST_RAY_STEPS = 42  # A ray goes on while it is among the draws, whose mass the run has counted.
RAY_GRACE = 5  # Steps for which the mass may fall, until a component has let go of other points.
RAY_WINDOW = 5  # The last steps, by which a ray is judged.
RAY_NEWTON_STEPS = 4
RAY_STEP_LENGTHS = (0, 1, 0.5, 0.15, 0.03)
LEAST_FALL = 0.4  # Nats in a step. A funnel's mass usually falls by the whole stride.
LEAST_RISE = 0.5  # A polynomial tail falls slowly too, so the likelihood must rise by this,
FLAT_FALL = 0.02  # or else the mass must fall by less than this.

# Leaving rows out by importance weights
EVEN_WEIGHTS = 0.8  # With this ESS there is no tail to smooth, and fitting many is slow.
FEWEST_LEFT_OUT_DRAWS = 25  # Pareto k cannot see the danger when so few hold all the weight.
MOST_LEVERAGE = 0.55
WIDE_LOG_WEIGHTS = 0.3  # Their variance at a leverage of 0.77.
