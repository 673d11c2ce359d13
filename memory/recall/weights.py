"""The weights of the score components. One point makes a chunk about e times as likely to be relevant.

docs/benchmarks.md lists the data sets that they were tuned on. Rerun the benchmarks after changing one.
"""

# The chunk's own match. BM25 scores and cosines are each scaled so that the highest is 1.
BM25_WEIGHT = 1.1
COSINE_WEIGHT = 3.7
# By window size in chunks (the chunk, the previous one, the next one, and so on outwards),
# times the share of the query terms that occur in the window.
COVERAGE_WEIGHTS = {1: 0.6, 2: 2.3, 5: 2.3, 9: 1.8}

# Matches in the context window, each times a strength from 0 to 1.
PRECEDING_QUESTION_WEIGHT = 1.5
PRECEDING_MATCH_WEIGHT = 2.3  # A subject is named once, and the messages that follow leave it implicit.
NEARBY_MATCH_WEIGHT = 1.9
REPLY_COSINE_WEIGHT = 1.8

# Author, source and time.
PERSON_BOOST = 4.5
SUMMARY_BOOST = 1.0  # for a diary line or a memory
# Membership of a group is weighted by the group's idf, log(visible chunks / its chunks), within these bounds.
PERIOD_IDF_BOUNDS = (2.0, 4.5)
OWNER_SESSION_IDF_BOUNDS = (0.0, 4.5)
IN_PERIOD_WEIGHT = 1.6  # times the period's idf
GRACE_PERIOD_WEIGHT = 0.4  # times the period's idf
RECENCY_WEIGHT = 0.2
# A long session is not queried much more often than a short one, so each of its chunks has a lower prior.
SHORT_SESSION_BOOST = 0.75  # times log(LONG_SESSION_CHUNKS / session size)
SESSION_START_BOOST = 0.9  # for the first three chunks of a session, which state its topic

# Penalties.
LENGTH_PENALTY = 0.8  # times log(1 + length in lines)
QUESTION_PENALTY = 1.9
SHORT_QUESTION_PENALTY = 3.0
NEIGHBOR_SIMILARITY_PENALTY = 3.9  # times the similarity to both adjacent chunks, which make it redundant
TYPICALITY_PENALTY = 2.4  # times the similarity to the centroid of the archive, which is mostly small talk
DUPLICATE_PENALTY = 0.6  # times the log of the rank among the chunks that match the same words

# Puts the diary first for a date-only query.
DATE_ONLY_SUMMARY_BOOST = 3.0
