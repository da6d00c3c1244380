"""The simulator, in stages: layout → motion → propagation → fading → access → SINR → queues.

Arrays have a leading axis of B independent envs. An env has I channels, J pairs and S base stations (BSs). Each channel
carries K cellular users (CUs): one for each BS, or none if the pairs are downlinks.
"""
