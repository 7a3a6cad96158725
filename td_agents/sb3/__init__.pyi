from .adapter import ChainVecEnv as ChainVecEnv
from .baselines import LinearA2C as LinearA2C
from .baselines import PPOCritic as PPOCritic
from .buffers import WeightedDictRolloutBuffer as WeightedDictRolloutBuffer
from .buffers import WeightedRolloutBuffer as WeightedRolloutBuffer
from .callback import ScoreCallback as ScoreCallback
