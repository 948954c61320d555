"""The sampler's tunable numbers. Guards against overflow and rounding stay in the formulas."""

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


class Settings(NamedTuple):
    """In the order of a run. A ``spend`` is the divisor of the evaluations that remain."""

    budget: Size = Size(3e10, 3e5, 1e7)  # A minute or two.
    budget_per_column: float = 1e4
    prior_draws: Size = Size(2e9, 2**10, 2**22)  # Tried before the data count as impossible.
    fewest_draws: int = 24  # With a finite density, to fit or tune anything.

    # Exploring
    chain: Size = Size(1.5e5, 64, 256)
    most_chains: int = 16
    chain_spend: int = 3
    chain_pace: Pace = Pace(0.35, 3)
    islands: int = 32
    island_size: int = 16
    island_pace: Pace = Pace(0.5, 3)
    recentre_after: float = 4  # The factor by which the temperature has grown.
    curvature_probes: int = 32
    unseen_mass: float = 0.04  # If one search alone found more, other modes may be missing.

    # Climbing
    climbs: Size = Size(3.5e6, 128, 2**15)
    costly_climbs: Size = Size(3e8, 24, 2**15)  # Fewer still, at millions of elements.
    climb_steps: int = 60
    lbfgs_memory: int = 6
    finalists: Size = Size(1e7, 12, 48)
    most_searches: int = 6
    rugged_sightings: int = 6  # Of the highest peak, where most climbs end on one of their own.
    rugged_columns: int = 64
    rugged_work: float = 3e9
    most_components: int = 256
    missed_peak: float = 2.0  # Nats by which the reference is too low there.
    negligible_mode: float = 1e-3

    # Moves
    hamiltonian_acceptance: float = 0.72
    walk_acceptance: float = 0.3
    label_acceptance: float = 0.5
    stuck_acceptance: float = 0.05  # A sweep that accepts less does not count.
    trajectory: float = 1.5  # A quarter of a Gaussian's period gives an independent draw.
    most_leapfrogs: int = 10
    most_proposals: int = 48  # Of one kind in one sweep.
    tiny_steps: float = 0.08  # The share of steps that suit a particle in a narrow place.
    rank_correlation: float = 0.55  # Of densities before and after, at which moves stop.

    # Fitting the reference
    mixture_sizes: tuple[int, ...] = (2, 4, 8, 16, 32)
    slice_counts: tuple[int, ...] = (3, 6, 12)
    degrees_of_freedom: tuple[float, ...] = (4.0, 10.0, 30.0, 300.0)
    variances: tuple[float, ...] = (0.8, 1.0, 1.2, 1.5, 2.0)
    fit_factorisations: int = 30  # About, for each component.
    em_steps: int = 8
    close_enough: float = 0.3  # A variance of the log weights that needs no larger mixture.
    least_improvement: float = 0.03  # In the held-out score, for a more complex reference.
    warp_gain: float = 6.0  # The log likelihood that a column's two powers must add.

    # Pilots. An ESS is a share of the draws.
    pilot: Size = Size(4e6, 1024, 2048)
    costly_pilot: Size = Size(2e8, 256, 2048)
    pilot_spend: int = 3
    good_ess: float = 0.15  # Not worth refitting.
    usable_ess: float = 0.05  # Below it, one importance step is not enough.
    poor_ess: float = 0.02  # Below it, one component may cover many modes.
    most_refits: int = 4
    scouts: int = 256  # Tempered first, when the reference came from a nearby posterior.
    refit_pace: Pace = Pace(0.5, 3)
    defensive_share: float = 0.05  # Of the first reference in a refitted one.
    bridge_spend: int = 8
    bridge_pace: Pace = Pace(0.75, 3)
    careful_pace: Pace = Pace(0.9, 6)

    # Refits
    lost_mode: float = 10.0  # Nats by which an earlier draw outweighs every new one.
    chain_ess: float = 0.08  # The least that a sweep must add, for each chain.
    chain_evaluations: float = 12  # What an effective draw usually takes.

    # Many rows
    subsample: int = 1000
    rows_per_column: int = 20
    largest_subsample: float = 0.15  # As a share of the rows.
    gaussian_ess: float = 0.7  # Below it, the peaks' reference is refitted to Markov chains.
    wanderers: int = 128
    wandering_rounds: int = 12

    # The latent route
    fewest_latent: int = 6
    smallest_effect: int = 4
    few_hyperparameters: int = 40  # With more, fixed effects count as latent too.
    most_hyperparameters: int = 100
    most_probes: int = 400  # Gradients for one precision.
    latent_cells: float = 2**18  # In one array of a batch.
    latent_climbs: Size = Size(4e6, 2, 8)
    latent_variance: float = 0.2  # Of the log weights for fixed hyperparameters, to aim for.
    exact_latent_variance: float = 1e-4
    spare_nodes: Size = Size(2e4, 0, 34)  # Of a lattice that is finer than that aim needs.
    usable_latent_variance: float = 1.5
    latent_pilot: Size = Size(5e8, 256, 8192)
    latent_scouts: int = 3  # Pilots of a flattened posterior.
    most_latent_pilots: int = 10
    close_latent_ess: float = 0.8
    good_latent_ess: float = 0.4
    latent_defensive_share: float = 0.15
    usable_latent_ess: float = 0.01
    most_unresolved: float = 0.01
    checked_columns: int = 64  # Up to here the general exploration runs as well, as a check.

    # Measuring
    replicate: Size = Size(6e6, 16, 256)
    tempered_evaluations: float = 5e5  # What a tempered run usually takes.
    fewest_particles: int = 512
    trace_work: float = 2e9  # Spent on effective draws beyond those that the tolerance needs.
    block_size: int = 8  # Replicates in one task.
    fewest_blocks: int = 4
    trial_blocks: int = 24  # A first sampler that is still in doubt by then is replaced.
    most_blocks: int = 256

    # Diagnostics
    drift_chains: int = 256
    drift_sweeps: int = 150
    drift_glance: int = 50  # Sweeps after which chains that show no drift stop.
    watched_ess: float = 0.55  # Below it, an importance step that may have a funnel is checked.
    funnel_columns: int = 20  # With fewer and no hierarchy, a funnel is too shallow to hide.
    short_schedule: int = 5  # Stages from the prior within which a second run starts there.
    most_pareto_k: float = 0.7
    heavy_weight: float = 0.01
    heavy_replicate: float = 0.15
    unreliable_error: float = 0.1
    notable_unreached: float = 0.03
    unreliable_unreached: float = 0.07
    most_compared_columns: int = 500  # Latent ones, for a trace to be checked against the run.
    notable_share: float = 0.05  # Of NaN likelihoods, or of the mass that a trace missed.


SETTINGS = Settings()
