"""The online code of Voita and Titov (2020): how many bits the labels cost, given the vectors."""
