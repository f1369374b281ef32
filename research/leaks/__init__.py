"""What each party can work out from all that it sees in a real job."""
